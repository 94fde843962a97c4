-- For get_and_expire.
return replace_headers(true)
