// Package hub fetches models and data sets from the Hugging Face hub.
//
// Downloads resume, are checked against the hub's checksums and lie in the Hugging Face
// cache, which other tools share. The cache comes first: a revision that is there is used
// without asking the network. The package reads HF_ENDPOINT, HF_TOKEN, HF_TOKEN_PATH, HF_HOME,
// HF_HUB_CACHE, HF_HUB_OFFLINE and HF_HUB_DOWNLOAD_TIMEOUT, and imports nothing else of ndl.
package hub
