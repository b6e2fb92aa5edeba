package monitor

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/ndlora/ndl/cluster"
	"github.com/ndlora/ndl/internal/guard"
)

// KeyVariable names the key of the page and the metrics in the environment.
const KeyVariable = "NDL_STATUS_KEY"

// Key is the key that the user chose, or else one that follows from the token, so that it
// needs no file and outlives the coordinator. It is slow to compute, so that it is no help
// in guessing the token.
func Key(token cluster.Token) (string, error) {
	chosen, err := guard.Key(KeyVariable)
	if chosen == string(token) {
		return "", fmt.Errorf("%s is the workers' token, which browsers would send in the clear: choose another key, or unset it", KeyVariable)
	}
	if chosen != "" || err != nil {
		return chosen, err
	}
	derived, err := pbkdf2.Key(sha256.New, string(token), []byte("ndl status key"), 100_000, 16)
	return hex.EncodeToString(derived), err
}
