"""Images that are drawn or redrawn here. Each module's code is part of its images' digests."""
