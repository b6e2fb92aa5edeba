// Package suggest finds the name that a user probably meant.
package suggest

import (
	"cmp"
	"slices"

	"github.com/agnivade/levenshtein"
)

// Nearest is the one of names, of which there is at least one, that is fewest edits from typed.
func Nearest(typed string, names []string) string {
	return slices.MinFunc(names, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(typed, a), levenshtein.ComputeDistance(typed, b))
	})
}
