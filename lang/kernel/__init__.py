"""`@lm.kernel`: Python source, translated to the `loop` dialect.

`statements` and `expressions` walk the source. `arrays` tracks buffers and views, `operators`
turns expressions of arrays into small graphs, and `emitter` writes the ops.
"""
