"""Schedules: what arranges the loops of a group.

`planning` holds plans and the steps that change them, and `lowering` turns a plan into loops.
Neither knows any hardware. `cpu` and `gpu` each define a `Processor`, and `dispatch` lists those.
"""
