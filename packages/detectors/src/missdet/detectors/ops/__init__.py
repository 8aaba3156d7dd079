"""Operations on boxes, maps and layers that any family can use."""
