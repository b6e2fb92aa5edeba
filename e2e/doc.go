// Package e2e tests ndl-coord and ndl-worker as real processes. It has only tests, which
// these variables steer:
//
//	NDL_BIN        a folder with the binaries; without it they are built
//	NDL_TEST_GPUS  how many GPUs there are to train on; without it workers use the CPU
//	NDL_STANDIN    set when those GPUs are stand-ins, which can be made to fail
//	NDL_TEST_NETNS 1 to try partitions and delay between network namespaces, which needs root and iproute2
package e2e
