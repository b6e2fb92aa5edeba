// Package hardware picks the devices that a command computes on. It is the only package
// that imports device/cuda and nccl.
//
// A binary built with the cuda tag cannot start without a driver, so every command is built
// twice: plain, and as a twin named NAME-cuda. When work is bound for a GPU, Pick replaces
// the plain process by its twin, which runs the same command line from the start. So call
// Pick before reading standard input, writing a file or opening a port.
package hardware
