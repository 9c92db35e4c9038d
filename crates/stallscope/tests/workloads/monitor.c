/* A client of GL_AMD_performance_monitor. Every check is a sentence of the extension's specification. */
#include "gl.h"

#define RAISES(error, call) do { call; CHECK(glGetError() == error); } while (0)
#define LOAD(type, name) type name = (type)eglGetProcAddress("gl" #name "AMD")

struct counter { GLuint group, id; };
struct record { GLuint group, id; GLuint64 value; };

int main(int argc, char **argv) {
    open_gl(argv[1], 0);
    swap();
    GLint count, limit, found = 0, written;
    glGetIntegerv(GL_NUM_EXTENSIONS, &count);
    while (count--) found += !strcmp((char *)glGetStringi(GL_EXTENSIONS, count), "GL_AMD_performance_monitor");
    CHECK(found == 1 && (!strcmp(argv[1], "core") || strstr((char *)glGetString(GL_EXTENSIONS), " GL_AMD_performance_monitor")));
    LOAD(PFNGLGETPERFMONITORGROUPSAMDPROC, GetPerfMonitorGroups);
    LOAD(PFNGLGETPERFMONITORCOUNTERSAMDPROC, GetPerfMonitorCounters);
    LOAD(PFNGLGETPERFMONITORGROUPSTRINGAMDPROC, GetPerfMonitorGroupString);
    LOAD(PFNGLGETPERFMONITORCOUNTERSTRINGAMDPROC, GetPerfMonitorCounterString);
    LOAD(PFNGLGETPERFMONITORCOUNTERINFOAMDPROC, GetPerfMonitorCounterInfo);
    LOAD(PFNGLGENPERFMONITORSAMDPROC, GenPerfMonitors);
    LOAD(PFNGLDELETEPERFMONITORSAMDPROC, DeletePerfMonitors);
    LOAD(PFNGLSELECTPERFMONITORCOUNTERSAMDPROC, SelectPerfMonitorCounters);
    LOAD(PFNGLBEGINPERFMONITORAMDPROC, BeginPerfMonitor);
    LOAD(PFNGLENDPERFMONITORAMDPROC, EndPerfMonitor);
    LOAD(PFNGLGETPERFMONITORCOUNTERDATAAMDPROC, GetPerfMonitorCounterData);

    const char *wanted[] = {"gpu_ns", "vertices", "primitives", "samples_passed"};
    struct counter chosen[4];
    GLuint groups[8], ids[64], monitors[2], word, absent = 9999;
    GLint group_count, chosen_count = 0;
    char name[64];
    GetPerfMonitorGroups(&group_count, 0, NULL);
    groups[1] = absent;
    GetPerfMonitorGroups(NULL, 1, groups);
    CHECK(group_count >= 1 && group_count <= 8 && groups[1] == absent);
    GetPerfMonitorGroups(NULL, 8, groups);
    for (GLuint *group = groups; group < groups + group_count; group++) {
        GetPerfMonitorGroupString(*group, 0, &count, NULL);
        GetPerfMonitorGroupString(*group, sizeof name, &written, name);
        CHECK(count > 4 && written == count && strlen(name) == (size_t)count);
        GetPerfMonitorGroupString(*group, 4, &written, name);
        CHECK(written == 3 && strlen(name) == 3);
        GetPerfMonitorCounters(*group, &count, &limit, 64, ids);
        CHECK(count >= 1 && limit >= 1 && limit <= count);
        for (GLuint *id = ids; id < ids + count; id++) {
            GLuint64 range[2];
            GetPerfMonitorCounterString(*group, *id, sizeof name, NULL, name);
            GetPerfMonitorCounterInfo(*group, *id, GL_COUNTER_TYPE_AMD, &word);
            GetPerfMonitorCounterInfo(*group, *id, GL_COUNTER_RANGE_AMD, range);
            CHECK(word == GL_UNSIGNED_INT64_AMD && range[0] < range[1]);
            for (int index = 0; index < 4; index++)
                if (!strcmp(name, wanted[index])) chosen[index] = (struct counter){*group, *id}, chosen_count++;
        }
    }
    CHECK(glGetError() == GL_NO_ERROR && chosen_count == (strcmp(argv[1], "es") ? 4 : 1));

    GenPerfMonitors(2, monitors);
    GLuint monitor = monitors[0];
    CHECK(monitor != monitors[1]);
#define WORD(what) (word = absent, GetPerfMonitorCounterData(monitor, what, 4, &word, NULL), word)
    CHECK(WORD(GL_PERFMON_RESULT_AVAILABLE_AMD) == 0 && WORD(GL_PERFMON_RESULT_SIZE_AMD) == 0 && WORD(GL_PERFMON_RESULT_AMD) == 0);
    RAISES(GL_INVALID_VALUE, GetPerfMonitorCounters(absent, &count, &limit, 0, NULL));
    RAISES(GL_INVALID_VALUE, GetPerfMonitorGroupString(absent, 0, &count, NULL));
    RAISES(GL_INVALID_VALUE, GetPerfMonitorCounterString(groups[0], absent, 0, &count, NULL));
    RAISES(GL_INVALID_VALUE, GetPerfMonitorCounterInfo(groups[0], absent, GL_COUNTER_TYPE_AMD, &word));
    RAISES(GL_INVALID_VALUE, SelectPerfMonitorCounters(absent, GL_TRUE, chosen[0].group, 1, &chosen[0].id));
    RAISES(GL_INVALID_VALUE, SelectPerfMonitorCounters(monitor, GL_TRUE, absent, 1, &chosen[0].id));
    RAISES(GL_INVALID_VALUE, SelectPerfMonitorCounters(monitor, GL_TRUE, chosen[0].group, -1, &chosen[0].id));
    RAISES(GL_INVALID_VALUE, SelectPerfMonitorCounters(monitor, GL_TRUE, chosen[0].group, 1, &absent));
    RAISES(GL_INVALID_VALUE, DeletePerfMonitors(1, &absent));
    RAISES(GL_INVALID_OPERATION, EndPerfMonitor(monitor));
    RAISES(GL_INVALID_OPERATION, GetPerfMonitorCounterData(monitor, GL_PERFMON_RESULT_AMD, 4, NULL, NULL));
    /* An earlier error of the driver's comes first. */
    RAISES(GL_INVALID_ENUM, (glEnable(0xdead), EndPerfMonitor(monitor)));

    for (int index = 0; index < chosen_count; index++) SelectPerfMonitorCounters(monitor, GL_TRUE, chosen[index].group, 1, &chosen[index].id);
    for (GLuint64 drawn = 2; drawn <= 6; drawn += 2) {
        struct record records[5] = {0};
        squares(1);
        RAISES(GL_NO_ERROR, BeginPerfMonitor(monitor));
        RAISES(GL_INVALID_OPERATION, BeginPerfMonitor(monitor));
        RAISES(GL_INVALID_OPERATION, BeginPerfMonitor(monitors[1]));
        squares(drawn / 2), swap(), squares(drawn / 2);
        RAISES(GL_NO_ERROR, EndPerfMonitor(monitor));
        squares(1), swap();
        while (!WORD(GL_PERFMON_RESULT_AVAILABLE_AMD)) {}
        CHECK(WORD(GL_PERFMON_RESULT_SIZE_AMD) == chosen_count * sizeof *records);
        GetPerfMonitorCounterData(monitor, GL_PERFMON_RESULT_AMD, 20, (GLuint *)records, &written);
        CHECK(written == 16 && records[1].value == 0);
        GetPerfMonitorCounterData(monitor, GL_PERFMON_RESULT_AMD, sizeof records, (GLuint *)records, &written);
        CHECK(written == chosen_count * 16);
        for (int index = found = 0; index < chosen_count; index++)
            for (struct record *record = records; record < records + chosen_count; record++)
                if (record->group == chosen[index].group && record->id == chosen[index].id)
                    found += index ? record->value == drawn * (int[]){0, 6, 2, 4096}[index] : record->value > 0;
        CHECK(found == chosen_count);
    }
    /* The time between its two ends counts, and the time until it is read does not. */
    struct record timed;
    SelectPerfMonitorCounters(monitors[1], GL_TRUE, chosen[0].group, 1, &chosen[0].id);
    BeginPerfMonitor(monitors[1]), usleep(300000), EndPerfMonitor(monitors[1]), usleep(400000);
    GetPerfMonitorCounterData(monitors[1], GL_PERFMON_RESULT_AMD, sizeof timed, (GLuint *)&timed, &written);
    CHECK(written == 16 && timed.value > 100000000 && timed.value < 700000000);

    SelectPerfMonitorCounters(monitor, GL_FALSE, chosen[0].group, 1, &chosen[0].id);
    CHECK(WORD(GL_PERFMON_RESULT_AVAILABLE_AMD) == 0 && WORD(GL_PERFMON_RESULT_SIZE_AMD) == 0);
    BeginPerfMonitor(monitor), EndPerfMonitor(monitor);
    CHECK(WORD(GL_PERFMON_RESULT_SIZE_AMD) == (chosen_count - 1) * sizeof(struct record));
    BeginPerfMonitor(monitor);
    RAISES(GL_NO_ERROR, DeletePerfMonitors(2, monitors));
    RAISES(GL_INVALID_VALUE, BeginPerfMonitor(monitor));
    swap(), squares(1), swap(), glFinish();
    close_gl();
    puts("conforms");
}
