"""A population of trees, its clusters in tree space, and one tree's place among them."""
