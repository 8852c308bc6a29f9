"""What labels are and what they mean: masks, class tables, void, boxes and tags."""
