-- Writes and reads a key of each type that a crawl uses, and leaves nothing.
local key = prefix .. 'doctor'
for _, command in ipairs({ { 'SET', 1, 'PX', 9 }, { 'HINCRBY', 1, 1 }, { 'ZADD', 1, 1 }, { 'SADD', 1 }, { 'RPUSH', 1 } }) do
  call(command[1], key, unpack(command, 2))
  call('EXISTS', key)
  call('UNLINK', key)
end
return cmsgpack.pack(nil)
