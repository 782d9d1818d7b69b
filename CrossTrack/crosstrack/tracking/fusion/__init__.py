"""The default 3D tracker: motion from tissue registration, plus one localized offset.

Start reading at `tracker`. `docs/methods/fusion.md` gives the state, the equations and the references.
"""
