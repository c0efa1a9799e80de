"""Graph algorithms behind the partitioner optimizations. Sets of partitions are bit masks."""
