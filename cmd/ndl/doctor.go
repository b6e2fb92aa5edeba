package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/spf13/cobra"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/cmd/internal/cli"
	"github.com/ndlora/ndl/cmd/internal/hardware"
	"github.com/ndlora/ndl/device"
)

const (
	// roomWanted holds the paper's model, its tokens and a few checkpoints.
	roomWanted = 3 * humanize.GByte
	// sharedMemoryWanted is what NCCL's manual asks of a container.
	sharedMemoryWanted = humanize.GiByte
)

// A warning concerns some uses of this machine, and a failure the one that was asked about.
const (
	healthy = "ok"
	warning = "warning"
	failure = "FAILED"
)

type finding struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

type doctor struct {
	hardware hardware.Choice
	listen   cluster.Address
	out      string
	json     bool
	findings []finding
}

func doctorCommand() *cobra.Command {
	d := &doctor{listen: cluster.DefaultAddress}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine is ready to train",
		Long: `Check the driver, the CUDA libraries, each GPU, NCCL, /dev/shm, the ports, the token and the
disk, and name the fix for whatever is wrong. It exits with 0 unless a check has failed.`,
		Example: "  ndl doctor\n  ndl doctor --gpus all --listen 0.0.0.0:7420 --out /data/runs",
		Args:    cli.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return d.run(cmd) },
	}
	flags := cmd.Flags()
	d.hardware.Flags(flags)
	flags.Var(&d.listen, "listen", "where the coordinator will listen")
	flags.StringVar(&d.out, "out", "runs", "the `folder` where runs will go")
	flags.BoolVar(&d.json, "json", false, "print JSON")
	return cmd
}

func (d *doctor) run(cmd *cobra.Command) error {
	d.checkDevices()
	d.check("ports", warning, func() (string, error) { return freePorts(d.listen) })
	d.check("token", failure, usableToken)
	d.checkFolder("disk for runs", d.out)
	if cache, err := os.UserCacheDir(); err != nil {
		d.add("disk for caches", failure, err.Error()+": set one of them")
	} else {
		d.checkFolder("disk for caches", cache)
	}

	var rows [][]string
	var failed error
	for _, f := range d.findings {
		rows = append(rows, []string{f.Check, f.Status, f.Detail})
		if f.Status == failure {
			failed = errors.New("this machine is not ready")
		}
	}
	if d.json {
		return errors.Join(cli.JSON(cmd.OutOrStdout(), d.findings), failed)
	}
	return errors.Join(cli.Table(cmd.OutOrStdout(), rows), failed)
}

func (d *doctor) add(check, status, detail string) {
	d.findings = append(d.findings, finding{check, status, detail})
}

func (d *doctor) check(name, severity string, try func() (detail string, err error)) {
	if detail, err := try(); err != nil {
		d.add(name, severity, err.Error())
	} else {
		d.add(name, healthy, detail)
	}
}

func (d *doctor) checkDevices() {
	offers, err := d.hardware.Pick()
	if err != nil {
		d.add("devices", failure, err.Error())
		return
	}
	if offers[0].Backend == "cpu" {
		d.check("CPU", failure, func() (string, error) { return exercise(offers[0]) })
		if !hardware.HasGPU() {
			d.add("GPUs", healthy, "none is visible, so the driver, CUDA, NCCL and /dev/shm are not checked; if you expect one, see what ndl doctor --gpus all says")
		}
		return
	}
	d.add("CUDA", healthy, "the driver, cuBLASLt, NVRTC and NVML have loaded")
	for _, offer := range offers {
		d.check(fmt.Sprint("GPU ", offer.Index), failure, func() (string, error) {
			reading, err := hardware.Read(offer.Info)
			if err != nil {
				return "", err
			}
			if reading.Failure != "" {
				return "", errors.New(reading.Failure)
			}
			return exercise(offer)
		})
	}
	// One GPU needs these only to work with other workers'.
	severity := warning
	if len(offers) > 1 {
		severity = failure
	}
	d.check("NCCL", severity, hardware.NCCL)
	d.check("/dev/shm", warning, sharedMemory)
}

// exercise squares a matrix and adds to it, which on a GPU takes cuBLASLt and a compiled kernel.
func exercise(offer device.Offer) (string, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d, err := offer.Open(device.BF16)
	if err != nil {
		return "", err
	}
	defer d.Close()
	const n = 16
	var ones, result device.Tensor
	if _, err := device.Allocate(d, func(a *device.Arena) { ones, result = a.New(device.BF16, n, n), a.New(device.BF16, n, n) }); err != nil {
		return "", err
	}
	d.Write(ones, device.Encode(device.BF16, slices.Repeat([]float32{1}, n*n)))
	d.MatMul(result, ones, ones, device.Product{Scale: 1})
	d.Add(result, ones)
	got, err := device.Floats(d, result)
	if err != nil {
		return "", err
	}
	if !slices.Equal(got, slices.Repeat([]float32{n + 1}, n*n)) {
		return "", fmt.Errorf("%s gets a matrix product wrong: use another device", offer.Name)
	}
	return fmt.Sprintf("%s, %s free", offer.Name, humanize.Bytes(uint64(offer.Memory))), nil
}

func sharedMemory() (string, error) {
	const fix = "give the container --shm-size 1g, or an emptyDir with medium: Memory there"
	usage, err := disk.Usage("/dev/shm")
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, fix)
	}
	if usage.Free < sharedMemoryWanted {
		return "", fmt.Errorf("%s is free, and NCCL wants %s: %s", humanize.IBytes(usage.Free), humanize.IBytes(sharedMemoryWanted), fix)
	}
	return humanize.IBytes(usage.Free) + " free", nil
}

func freePorts(at cluster.Address) (string, error) {
	if at.Port == 0 {
		return "any free ones will do", nil
	}
	const fix = "stop what holds it, or change --listen"
	for port := at; port.Port <= at.HTTP().Port; port.Port++ {
		listener, err := net.Listen("tcp", port.String())
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, fix)
		}
		listener.Close()
		socket, err := net.ListenPacket("udp", port.String())
		if err != nil {
			return "", fmt.Errorf("%w: %s", err, fix)
		}
		socket.Close()
	}
	return fmt.Sprintf("%s and the next two are free", at), nil
}

func usableToken() (string, error) {
	_, err := cluster.FindToken()
	if errors.Is(err, cluster.ErrNoToken) {
		return "none yet; ndl-coord makes one, and a worker on another machine needs it in NDL_TOKEN", nil
	}
	return "found", err
}

// checkFolder tries the nearest folder on the way to dir that exists.
func (d *doctor) checkFolder(name, dir string) {
	for {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			break
		}
		dir = filepath.Dir(dir)
	}
	trial, err := os.MkdirTemp(dir, ".ndl-doctor")
	if err == nil {
		err = os.Remove(trial)
	}
	if err != nil {
		d.add(name, failure, fmt.Sprintf("cannot write in %s (%v): choose another folder, or change its permissions", dir, errors.Unwrap(err)))
		return
	}
	d.check(name, warning, func() (string, error) {
		usage, err := disk.Usage(dir)
		if err != nil {
			return "", err
		}
		free := fmt.Sprintf("%s free in %s", humanize.Bytes(usage.Free), dir)
		if usage.Free < roomWanted {
			return "", fmt.Errorf("only %s: make room for %s, or choose another folder", free, humanize.Bytes(roomWanted))
		}
		return free, nil
	})
}
