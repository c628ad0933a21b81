-- Says whether the crawl is in another state than when its queues were last looked into.
return cmsgpack.pack(call('GETSET', run_prefix .. 'looked', input) ~= input)
