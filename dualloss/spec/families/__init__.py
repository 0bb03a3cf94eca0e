"""Each family owns the shapes, masks and reduction of one kind of loss."""
