"""One index over drawn and imported pictures: search, marks, the trash and import."""
