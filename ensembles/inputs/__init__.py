"""Reading what users have: tables, folders of descriptors, images and annotations."""
