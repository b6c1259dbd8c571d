import classad2

from roosterd.condor.worker.schedd import once_each


def test_a_group_that_the_schedd_sends_twice_is_counted_once():
    def group(number, count):
        return classad2.ClassAd({"Id": number, "JobIds": f"{number}.0", "JobCount": count})

    answer = [group(1, 5), group(2, 7), group(2, 7), group(3, 7)]
    assert [each["JobCount"] for each in once_each(answer)] == [5, 7, 7]
