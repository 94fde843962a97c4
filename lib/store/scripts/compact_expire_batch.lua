-- For expire and persist.
return replace_headers(false)
