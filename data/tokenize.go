package data

import (
	"context"
	"runtime"

	"github.com/ndlora/ndl/packed"
)

// Tokenize hands all documents to emit, in order and as training sees them before they are cut
// into rows. A document starts at a token marked packed.Opens, and may span calls. Of the options,
// it takes no notice of Rows and Shuffle, and a SeqLen of 0 lets chats have any length.
// The note, if not empty, tells the user of files that were left out.
func Tokenize(ctx context.Context, options Options, emit func([]packed.Token) error) (note string, err error) {
	found, err := findSources(ctx, options)
	if err != nil {
		return "", err
	}
	e := newEncoder(options)
	for _, file := range found.files {
		if _, err := e.encodeFile(ctx, file, unlimited, 2*runtime.GOMAXPROCS(0), func(b batch) error { return emit(b.tokens) }); err != nil {
			return "", err
		}
	}
	if len(found.ignored) > 0 {
		note = describeIgnored(found.ignored)
	}
	return note, nil
}
