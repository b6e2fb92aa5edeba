// Package monitor shows a run while it lasts: as a web page, as Prometheus metrics and as
// TensorBoard's event files. It only reads the run, and no failure here stops one.
//
// Make a Monitor with New, give it to the coordinator as both Page and Watcher, and call
// Follow with the coordinator before it runs. The package imports coordinator.
package monitor
