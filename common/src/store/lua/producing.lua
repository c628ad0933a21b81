-- Says that a producer is at work for the next `lease_time`.
call('ZADD', PRODUCERS, floor(now + input.lease_time), input.id)
return cmsgpack.pack(nil)
