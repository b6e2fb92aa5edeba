package tokenizer

// trie holds spellings byte by byte.
type trie struct {
	next    map[byte]*trie
	id      int32
	isToken bool
}

// addedSet holds tokens that are matched in the text before it is split. A table of their
// first bytes lets most of a text pass quickly.
type addedSet struct {
	root   trie
	starts [256]bool
}

func (s *addedSet) add(spelling string, id int32) {
	s.starts[spelling[0]] = true
	node := &s.root
	for _, b := range []byte(spelling) {
		if node.next == nil {
			node.next = map[byte]*trie{}
		}
		if node.next[b] == nil {
			node.next[b] = &trie{}
		}
		node = node.next[b]
	}
	node.id, node.isToken = id, true
}

// find gives the leftmost, longest token in text[from:]. If there is none, start is len(text).
func (s *addedSet) find(text string, from int) (start, end int, id int32) {
	if s.root.next == nil {
		return len(text), len(text), 0
	}
	for start = from; start < len(text); start++ {
		if !s.starts[text[start]] {
			continue
		}
		for i, node := start, &s.root; i < len(text); i++ {
			if node = node.next[text[i]]; node == nil {
				break
			}
			if node.isToken {
				end, id = i+1, node.id
			}
		}
		if end > 0 {
			return start, end, id
		}
	}
	return len(text), len(text), 0
}
