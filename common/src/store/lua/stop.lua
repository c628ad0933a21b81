-- Asks the workers that are running to exit. It is a time, so that it still grows after Redis has lost the last one.
call('HSET', META, 'stop', floor(now))
return cmsgpack.pack(nil)
