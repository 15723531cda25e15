"""One file for each format of export, with its `SUFFIX`, its `MEDIA_TYPE` and `write(selections, file)`."""
