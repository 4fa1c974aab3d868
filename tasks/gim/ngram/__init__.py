"""The exact index: suffix arrays over shards of whole documents."""
