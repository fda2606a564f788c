"""Measures a model on a data set: under attack, under corruption, and on unknown classes."""
