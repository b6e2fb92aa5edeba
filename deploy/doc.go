// Package deploy holds the container file, the Kubernetes manifests and the Slurm script.
// Its only Go is their tests, which `make test-deploy` runs.
package deploy
