"""Telling what a model file or folder is, without torch and without running any of it.

Both come down to traits: lines of text that a family's `FACTS` recognise with patterns. A file has
`layer_name:input_width` for each layer, with dots as underscores. A folder has `unet.key=value`
for each setting in its configs. Either has `name=` and its name in lower case.
"""
