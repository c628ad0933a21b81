-- Takes counts out of the run's tallies, for pages that are about to be counted again.
for name, count in pairs(input) do
  local before = tonumber(call('HGET', run_prefix .. 'fields', name))
  if before then call('HSET', run_prefix .. 'fields', name, string.format('%d', max(before - count, 0))) end
end
return cmsgpack.pack(nil)
