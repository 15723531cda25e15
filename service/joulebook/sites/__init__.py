"""Sites, machines and tariffs: the site file and its dated versions."""
