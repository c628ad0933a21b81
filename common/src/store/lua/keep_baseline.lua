-- Keeps what the last run's fields were like, for the next run to be compared with. A recrawl may read so few pages
-- that what an earlier run says of a field is worth more.
local FEW = 10
local BASELINE, counts = prefix .. 'baseline', numbers(prefix .. 'run:' .. input .. ':fields')

---@type fun(tried: string, empty: string)
local function keep(tried, empty)
  if counts[tried] and (counts[tried] >= FEW or not counts['count:unchanged'] or call('HEXISTS', BASELINE, tried) == 0) then
    call('HSET', BASELINE, tried, counts[tried], empty, counts[empty] or 0)
  end
end

for name in pairs(counts) do
  if name:sub(1, 6) == 'tried:' then keep(name, 'empty:' .. name:sub(7)) end
end
keep('count:read', 'page:no_match')
return cmsgpack.pack(nil)
