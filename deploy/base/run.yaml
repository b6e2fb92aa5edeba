# Any setting of `ndl-coord up` may stand here. These are the paper's run.
streams: 4
