streams: 4
seq_len: 128
batch: 4
micro_batch: 2
steps: 100
