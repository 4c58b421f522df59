"""Fusion for code that was written for NumPy alone, as `lazyarr script` and `%load_ext lazyarr` give it.

That code keeps the real NumPy, and whatever anyone can reach is a real array. Its expressions are rewritten, so that a
value is lazy only on its way from one operation to the next. Code that is left as it is written is thus always right.
"""
