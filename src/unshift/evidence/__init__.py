"""What is known of a folder of images, for `check` and `adapt` alike. Below the scan, all is arrays in and out."""
