"""Carbon intensity of the grid."""
