// Package packed defines the row of tokens that data makes, the cluster carries and the
// model trains on. It imports nothing else of ndl.
package packed

// Token is a vocabulary id with flags in its top bits.
type Token uint32

const (
	// Opens marks a document's first token, which is never a target.
	Opens Token = 1 << 31
	// Given marks a token that the model reads but is not asked to predict, as in a prompt.
	Given Token = 1 << 30
)

// ID is the token's index in the vocabulary.
func (t Token) ID() int32 { return int32(t &^ (Opens | Given)) }

// Target reports whether predicting the token counts toward the loss.
func (t Token) Target() bool { return t&(Opens|Given) == 0 }

// Row holds from 2 to seq_len + 1 tokens: all but the last are inputs, and each input's
// target is the token after it. A short row stands for a padded one; padding is never computed.
type Row []Token

// Targets counts the tokens of rows that the loss is taken on.
func Targets(rows []Row) int {
	n := 0
	for _, row := range rows {
		for _, t := range row[1:] {
			if t.Target() {
				n++
			}
		}
	}
	return n
}

// Inputs counts the tokens of rows that pass through the model.
func Inputs(rows []Row) int {
	n := 0
	for _, row := range rows {
		n += len(row) - 1
	}
	return n
}
