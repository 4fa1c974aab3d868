"""The shape that every workflow shares.

config -> check inputs and resources -> plan units -> run the missing ones on Ray -> tables, metrics, figures
"""
