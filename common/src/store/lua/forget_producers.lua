-- Forgets the producers that have fallen silent, once the broker has not heard of them either.
call('ZREMRANGEBYSCORE', PRODUCERS, 0, floor(now))
return cmsgpack.pack(nil)
