"""The built-in algorithms for the built-in MLP, with the derivatives of their losses written out.

At this size a torch call costs more than its arithmetic. Tests hold these to the results of the plain algorithms.
"""
