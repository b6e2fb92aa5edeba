package data

import "math/bits"

// shuffled gives the row that a pass takes in place of the ith of n. The order is a Feistel
// network, walked until it lands below n: a permutation that needs no table. Changing it
// would change the rows of a resumed run.
func shuffled(i, n int, seed uint64, pass int) int {
	const rounds = 8
	half := max(3, (bits.Len(uint(n-1))+1)/2) // narrower networks favour some orders
	mask := uint64(1)<<half - 1
	key := mix(mix(seed) + uint64(pass))
	for x := uint64(i); ; {
		left, right := x>>half, x&mask
		for round := range uint64(rounds) {
			left, right = right, left^mix(key+round<<56+right)&mask
		}
		if x = left<<half | right; x < uint64(n) {
			return int(x)
		}
	}
}

// mix is one step of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
