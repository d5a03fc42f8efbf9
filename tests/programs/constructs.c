/* Every kind of parallel region, each checked. It prints "right" only if all of them are. */
#include <errno.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) (void)((condition) || (printf("wrong at line %d\n", __LINE__), exit(1), 0))
#define TEN(F, p) F(p##0) F(p##1) F(p##2) F(p##3) F(p##4) F(p##5) F(p##6) F(p##7) F(p##8) F(p##9)
#define SEVENTY(F) TEN(F, 1) TEN(F, 2) TEN(F, 3) TEN(F, 4) TEN(F, 5) TEN(F, 6) TEN(F, 7)
#define DECLARE(n) volatile long v##n = n;
#define SUM(n) +v##n
#define PRAGMA(text) _Pragma(#text)
#define LOOP(...)                                                                                   \
    PRAGMA(omp parallel for schedule(__VA_ARGS__)) for (long i = 0; i < 100; i++) marks[i]++;       \
    loops++;

static int marks[100], loops;

int main(void) {
    for (int round = 0; round < 20; round++) {
        LOOP(static) LOOP(dynamic) LOOP(monotonic : dynamic, 3) LOOP(guided) LOOP(monotonic : guided)
        LOOP(runtime) LOOP(monotonic : runtime) LOOP(nonmonotonic : runtime)
        for (int i = 0; i < 100; i++)
            CHECK(marks[i] == loops);

        long sum = 0, first = 0, second = 0, team = 0;
#pragma omp parallel sections
        {
#pragma omp section
            first = 1;
#pragma omp section
            second = 2;
        }
        CHECK(first + second == 3);
#pragma omp parallel reduction(task, + : sum)
#pragma omp single
        for (int i = 1; i <= 10; i++) {
#pragma omp task in_reduction(+ : sum)
            sum += i;
        }
        CHECK(sum == 55);
#pragma omp parallel for num_threads(2) reduction(+ : sum)
        for (int i = 0; i < 4; i++) {
#pragma omp parallel for num_threads(2) reduction(+ : sum)
            for (int j = 0; j < 5; j++)
                sum++;
        }
        CHECK(sum == 75);
        SEVENTY(DECLARE)
#pragma omp parallel num_threads(3)
        {
#pragma omp single
            sum = 0 SEVENTY(SUM), team = omp_get_num_threads();
#pragma omp barrier
        }
        CHECK(sum == 3115 && team <= 3);
        errno = EDOM;
#pragma omp parallel if (round < 0)
        team = omp_get_num_threads();
        CHECK(team == 1 && errno == EDOM);
    }
    puts("right");
}
