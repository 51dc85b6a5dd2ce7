"""`@lm.kernel`: Python source, translated to the `loop` dialect.

`statements`, `loops` and `expressions` walk the source. `arrays` tracks buffers and views, `joins`
the names that hold different ones on different paths, `operators` turns expressions of arrays into
small graphs, and `emitter` writes the ops.
"""
