"""Identifying a model file or folder, without torch and without running any of it.

Both are reduced to traits: lines of text that the regexes in a family's `signs` recognise. A file
has `layer_name:input_width` for each layer, with dots as underscores. A folder has `unet.key=value`
for each setting in its configs. Both have `name=` and their name in lower case.
"""
