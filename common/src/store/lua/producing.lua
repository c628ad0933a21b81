-- Says that a producer is at work for the next `lease_time`, or with none that it has ended.
if input.lease_time > 0 then
  call('ZADD', PRODUCERS, floor(now + input.lease_time), input.id)
else
  call('ZREM', PRODUCERS, input.id)
end
return cmsgpack.pack(nil)
