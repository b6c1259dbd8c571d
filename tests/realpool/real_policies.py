"""Slot expressions as newer versions and large sites have them."""

CACHE_CLAUSE = "MY.Cache is undefined || TARGET[MY.Cache] == TARGET.GlobalJobId"

# From 25.12 on, the disk that shared input files already take is not asked of a slot again.
_SHARED_SPACE = (
    "ifThenElse(RequestedCatalogs is undefined || Catalogs is undefined, 0,"
    " sum(evalInEachContext(string(TARGET[CatalogScopeType]) == CatalogScope"
    ' && split(GlobalJobID, "#")[0] == AccessPoint ? CatalogSize : 0, Catalogs)))'
)
LIMITS_WITH_CATALOGS = (
    "(MY.Cpus > 0 && TARGET.RequestCpus <= MY.Cpus && MY.Memory > 0"
    " && TARGET.RequestMemory <= MY.Memory && MY.Disk > 0"
    f" && (TARGET.RequestDisk - {_SHARED_SPACE}) <= MY.Disk)"
)

# Like a grid site's START, this mentions dozens of job attributes, the time, and a time per slot.
LONG_START = " && ".join(
    [
        '(DesiredSites is undefined || stringListMember(Site, DesiredSites, ","))',
        '(UndesiredSites is undefined || !stringListMember(Site, UndesiredSites, ","))',
        'ifThenElse(Duration is "Long", RetireAt - time() >= 144000, RetireAt - time() >= 36000)',
        '(TARGET.Image is undefined || substr(TARGET.Image, 0, 6) == "/cvmfs" || HasScratch)',
        "(RetireAt is undefined || CurrentTime < RetireAt)",
        *(f"(TARGET.Wants{n:02} isnt true || MY.Offers{n:02} is true)" for n in range(26)),
    ]
)
