read_game=None
