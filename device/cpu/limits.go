package cpu

// limits say how work is cut up. Only tests change them, so that small cases cross every border.
var limits = cuts{
	leastWork:  1 << 15,
	blockBytes: 512 << 10, mostSteps: 768, tallRows: 1026, shortRows: 192, stripRows: 48, bandRows: 96,
	queryRows: 256, queryStrip: 12, forwardKeys: 512, backwardKeys: 256, backwardTasks: 32, headroom: 1 << 20,
}

type cuts struct {
	// leastWork is the number of elements that take a few microseconds: less is not worth
	// handing to another core.
	leastWork int

	// blockBytes is how much of a product's right factor a core keeps in its second cache.
	blockBytes int
	// mostSteps bounds the depth of a pass, so that a strip of the left factor stays in the first cache.
	mostSteps int
	// tallRows is how many rows share one fetch of a block, and shortRows how many when all
	// of the factor is one block and tasks must be found among the rows.
	tallRows, shortRows int
	// stripRows is how many rows the kernel takes at a call, and bandRows how many if the left
	// factor is transposed, so that its cache lines are read whole. Both are multiples of a tile's.
	stripRows, bandRows int

	// queryRows is about how many queries share one packing of the keys.
	queryRows int
	// queryStrip is how many of them keep their scores in the first cache: a multiple of a tile's rows.
	queryStrip int
	// forwardKeys and backwardKeys are how many keys are scored at once: even numbers. The
	// backward pass keeps their weights for all of those queries.
	forwardKeys, backwardKeys int
	// backwardTasks is about how many tasks AttendBackward is cut into. Each sums the gradients of
	// keys and values apart, so the number decides the rounding and must not follow the number of cores.
	backwardTasks int
	// headroom is how large a chunk's weights may sum to before their row is rescaled. Floating
	// point loses nothing by large weights, so most rows look for their top score only once.
	headroom float32
}
