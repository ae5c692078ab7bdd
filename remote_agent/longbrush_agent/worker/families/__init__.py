"""One module for each family in `contract/families`. `MODEL` is its subclass of `Model`, and
`tiny_pipeline()` builds its stock pipeline at tiny size, for the tests and the GPU check."""
