package cpu

import "golang.org/x/sys/unix"

// adviseHugePages spares the TLB. A kernel that declines only costs speed.
func adviseHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
