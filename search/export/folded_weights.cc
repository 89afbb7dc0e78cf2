// The files of weights that an export with gains rewrites.
