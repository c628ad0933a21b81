-- Changes a site's cookies or the state of its logins. They go after 30 days with no change.
local key, change = prefix .. 'jar:' .. input.site, input.change
if not change.only_if or (call('HGET', key, change.only_if[1]) or '') == change.only_if[2] then
  call('HSET', key, 'version', input.version)
  call_many('HDEL', key, change.remove)
  for name, value in pairs(change.set) do call('HSET', key, name, value) end
  call('EXPIRE', key, 30 * 86400)
end
return cmsgpack.pack(nil)
